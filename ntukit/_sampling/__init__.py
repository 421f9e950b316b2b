"""From a store to clips: the config, the plan, the kernels and the sampler."""
