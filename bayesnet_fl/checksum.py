"""A checksum behind the end of an HDF5 file, where HDF5 does not look.

A file says twice that it has one: in a comment near its start, and in the trailer. So no single
damage, be it a flipped bit, a lost block or a cut, makes it look like a file from before checksums.
Unlike an attribute, a comment is not copied by xarray, whose copies are thus plain files that open.
"""

import io
import mmap
import os
import zlib
from typing import BinaryIO

import h5netcdf
import h5py

MARK = b"bayesnet-fl checksum"
# HDF5 would move a short comment out of its way, towards the trailer.
COMMENT = MARK + (
    b": this file ends with a line that holds the CRC-32 of all bytes before that line. To change "
    b"the file, write a copy with xarray."
)


def marked_file() -> io.BytesIO:
    """An empty netCDF file, to be filled and then given to `sealed`."""
    content = io.BytesIO()
    h5netcdf.File(content, "w").close()
    with h5py.File(content, "r+") as file:
        h5py.h5o.set_comment(file.id, COMMENT)
    return content


def sealed(content: io.BytesIO) -> bytes:
    trailer = _trailer(content.getbuffer())
    content.seek(0, os.SEEK_END)
    content.write(trailer)
    return content.getvalue()


def is_broken(file: BinaryIO) -> bool:
    """Whether the file claims a checksum, and does not match it."""
    if os.fstat(file.fileno()).st_size == 0:
        return False  # It cannot be mapped.
    size = len(_trailer(b""))
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole, memoryview(whole) as view:
        return whole.find(MARK) >= 0 and whole[-size:] != _trailer(view[:-size])


def _trailer(content: bytes | memoryview) -> bytes:
    # It guards against accidents only, and `predict` should not wait for a slower digest.
    return b"%s, CRC-32 %08x\n" % (MARK, zlib.crc32(content))
