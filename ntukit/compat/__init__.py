"""Drop-in classes for existing code. Change the import, and let `root` name a store.

```python
from ntukit.compat import CLRNTU60Subject
from ntukit.compat.pstnet import MSRAction3D, NTU60Subject
from ntukit.compat.p4transformer import MSRAction3D, NTU60Subject
from ntukit.compat.mast_pre import MSRAction3D, NTU60Subject
```
"""

from ntukit.compat import mast_pre, p4transformer, pointnet2, pstnet
from ntukit.compat.mast_pre import CLRNTU60Subject

__all__ = ["CLRNTU60Subject", "mast_pre", "p4transformer", "pointnet2", "pstnet"]
