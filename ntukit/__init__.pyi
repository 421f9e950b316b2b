# The public names. `__init__.py` reads this file, and imports each on first use.
from . import compat as compat
from . import ops as ops
from ._build.preprocess import preprocess as preprocess
from ._core.camera import Camera as Camera
from ._core.errors import NtukitError as NtukitError
from ._core.errors import NtukitWarning as NtukitWarning
from ._core.errors import StoreError as StoreError
from ._datasets.splits import Split as Split
from ._lightning.datamodule import NTUDataModule as NTUDataModule
from ._lightning.metric import VideoAccuracy as VideoAccuracy
from ._lightning.monitor import DataWaitMonitor as DataWaitMonitor
from ._sampling.config import ClipConfig as ClipConfig
from ._sampling.config import Tubes as Tubes
from ._sampling.in_memory import sample_clip as sample_clip
from ._sampling.in_memory import sample_video as sample_video
from ._sampling.sampler import ClipSampler as ClipSampler
from ._store.lists.split import split as split
from ._store.store import Store as Store
from ._store.store import open_store as open_store
from ._store.video import Video as Video
from ._tools.show.picture import show as show
from ._torch.dataset import ClipDataset as ClipDataset
from ._torch.loader import DataLoader as DataLoader
from ._torch.tubes import gather_tubes as gather_tubes

__version__: str
