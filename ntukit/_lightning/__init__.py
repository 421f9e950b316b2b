"""The Lightning side: the DataModule, the metric, the callback, and all that mends its counting."""

from ntukit._core.extras import require_lightning

require_lightning()
