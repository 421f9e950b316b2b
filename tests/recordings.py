"""A user's own recordings in every form, and MSR-Action3D's files, for tests."""

import struct

import numpy as np
from PIL import Image

from helpers import png, ragged, video

INTRINSICS = (70.0, 72.0, 31.5, 24.0)
CAMERA_FLAGS = ("--intrinsics", *INTRINSICS)


def own_cloud(image, unit_mm=1):
    fx, fy, cx, cy = INTRINSICS
    rows, columns = np.nonzero(image)
    z = image[rows, columns] * (unit_mm / 1000)
    return np.column_stack([(columns - cx) / fx * z, (rows - cy) / fy * z, z])


def ply(points, form="binary_little_endian", colour=False):
    kind = {"float32": "float", "float64": "double"}[points.dtype.name]
    header = ["ply", f"format {form} 1.0", "comment é", f"element vertex {len(points)}"]
    header += ["property uchar red"] * colour + [f"property {kind} {axis}" for axis in "xyz"]
    rows = [[7] * colour + point for point in points.tolist()]
    layout = ("<" if "little" in form else ">") + "B" * colour + 3 * kind[0]
    body = (
        f"{' '.join(map(repr, row))}\r\n".encode() if form == "ascii" else struct.pack(layout, *row)
        for row in rows
    )
    return "\n".join([*header, "end_header\n"]).encode() + b"".join(body)


def pcd(points, form="binary"):
    """The ASCII form has padding, and blanks as people's scripts leave them."""
    is_text = form == "ascii"
    header = f"# .PCD\nVERSION .7\nFIELDS x y z{' _' * is_text}\nSIZE 8 8 8{' 4' * is_text}\n"
    header += f"TYPE F F F{' U' * is_text}\nCOUNT 1 1 1{' 1' * is_text}\nWIDTH {len(points)}\n"
    header += f"HEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(points)}\nDATA {form}\n"
    text = "".join("{!r}  {!r}\t{!r} 0 \r\n".format(*row) for row in points.tolist())
    return header.encode() + (text.encode() if is_text else points.astype("<f8").tobytes())


def _pgm(path, image):
    """Its largest value is not 65535, to which a library might stretch it."""
    header = f"P5\n# 9 9\n{image.shape[1]} {image.shape[0]}\n4095\n"
    path.write_bytes(header.encode() + image.astype(">u2").tobytes())


def _tiff(path, *maps):
    first, *rest = map(Image.fromarray, maps)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


def _frames(pattern, encode):
    def save(path, maps):
        path.mkdir()
        for t, image in enumerate(maps):
            encode(path / pattern.format(t), image)

    return save


def _hdf5(path, maps):
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("camera/depth", data=maps, compression="gzip")


def _mat(path, maps):
    import scipy.io

    scipy.io.savemat(path, {"depth": maps.transpose(1, 2, 0)}, do_compression=True)


def _mat_7_3(path, maps):
    import h5py

    with h5py.File(path, "w", userblock_size=512) as file:
        file["depth"] = maps.transpose(0, 2, 1).astype(float)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def _clouds(maps):
    return ragged([own_cloud(image) for image in maps])


# Each form's file ending, and how it is saved.
DEPTH_FORMS = {
    "PNGs": ("", _frames("cam2_{}_raw.PNG", lambda path, image: path.write_bytes(png(image)))),
    "maps a frame": ("", _frames("{:03}.npy", np.save)),
    "PGMs": ("", _frames("{}_cam0.pgm", _pgm)),
    "TIFFs": ("", _frames("t1700000000.{}3.tif", _tiff)),
    "TIFF of floats": (".tiff", lambda path, maps: _tiff(path, *maps.astype(np.float32))),
    "npz a frame": ("", _frames("{}.npz", lambda path, image: np.savez(path, image[..., None]))),
    "npy": (".npy", np.save),
    "npy with a channel": (".npy", lambda path, maps: np.save(path, maps[..., None].astype(">i4"))),
    "npz of floats": (".npz", lambda path, maps: np.savez(path, maps.astype(np.float32))),
    "h5": (".h5", _hdf5),
    "mat": (".mat", _mat),
    "mat 7.3": (".mat", _mat_7_3),
}
CLOUD_FORMS = {
    "ragged clouds": (".npz", lambda path, maps: np.savez(path, points=_clouds(maps))),
    "equal clouds": (".npy", lambda path, maps: np.save(path, np.stack(_clouds(maps)))),
    "npy a frame": ("", _frames("{}.npy", lambda path, image: np.save(path, own_cloud(image)))),
    "pcd a frame": ("", _frames("{}.pcd", lambda p, image: p.write_bytes(pcd(own_cloud(image))))),
    "pcd as text": ("", _frames("{}.pcd", lambda p, x: p.write_bytes(pcd(own_cloud(x), "ascii")))),
    "ply a frame": ("", _frames("f{}.ply", lambda p, image: p.write_bytes(ply(own_cloud(image))))),
}
FORMS = {**DEPTH_FORMS, **CLOUD_FORMS}
TAKES = {
    "ann/wave 1": ("wave", "ann", "train"),
    "ann/坐": ("sit", "ann", "train"),
    "bo/wave 1": ("wave", "bo", "val"),
    "cy/kick": ("kick", "cy", "test"),
}


def takes():
    return {key: video(seed, 5 + seed) for seed, key in enumerate(TAKES)}


def write_takes(folder, form="npy", videos=None, rows=TAKES):
    """Save videos below `folder`, and return the path of their table, which lies beside it."""
    (ending, save), lines = FORMS[form], ["path,label,subject,split"]
    for key, maps in (videos or takes()).items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        save(folder / (key + ending), maps)
        lines.append(",".join(map(str, [key + ending, *rows[key]])))
    table = folder.with_suffix(".csv")
    table.write_text("\n".join(lines) + "\n", "utf-8")
    return table


def msr_cloud(image):
    """A frame as MeteorNet's converter makes it."""
    rows, columns = np.nonzero(image)
    z = image[rows, columns].astype(np.int64)
    return np.column_stack([(columns - 160) / 280 * z, (rows - 120) / 280 * z, z])


def msr_bin(maps):
    return (
        struct.pack("<III", len(maps), maps.shape[2], maps.shape[1]) + maps.astype("<u4").tobytes()
    )


def write_msr(folder, key, maps, ending):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{key}_sdepth{ending}"
    if ending == ".bin":
        path.write_bytes(msr_bin(maps))
    elif ending == ".mat":
        _mat(path, maps)
    else:
        np.savez_compressed(path, point_clouds=ragged([msr_cloud(image) for image in maps]))
    return path
