"""Existing code on a store: keep your own dataset class, or take a drop-in class.

```python
from ntukit.compat import compare, listdir, load
from ntukit.compat.pstnet import MSRAction3D, NTU60Subject
from ntukit.compat.p4transformer import MSRAction3D, NTU60Subject
from ntukit.compat.mast_pre import CLRNTU60Subject, ContrastiveLearningDataset, NTU60Subject
from ntukit.compat.pointcmp import CLRMSRSubject, MSRAction3D
```
"""

from ntukit.compat import mast_pre, p4transformer, pointcmp, pointnet2, pstnet
from ntukit.compat._compare import compare
from ntukit.compat._files import listdir, load
from ntukit.compat.mast_pre import CLRNTU60Subject

__all__ = [
    "CLRNTU60Subject",
    "compare",
    "listdir",
    "load",
    "mast_pre",
    "p4transformer",
    "pointcmp",
    "pointnet2",
    "pstnet",
]
