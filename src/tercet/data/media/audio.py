"""An audio file as log-mel frames, several to a vector."""

import math
import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tercet.data.store import Array
from tercet.errors import InputError, optional

RATE = 16_000
_WINDOW, _HOP = 400, 160  # 25 ms, every 10 ms.
_RANGE = 1e-6  # What is this much weaker than the loudest counts as silence, whatever the recording's noise or volume.


@dataclass(frozen=True)
class Frames:
    n_mels: int
    subsampling: int
    max_seconds: float

    @property
    def width(self) -> int:
        return self.n_mels * self.subsampling

    @property
    def count(self) -> int:
        return math.ceil(self.max_seconds * RATE / _HOP / self.subsampling)

    def read(self, path: Path) -> Array:
        samples = read_audio(path)
        n_frames = self.subsampling * math.ceil(len(samples) / _HOP / self.subsampling)
        padded = np.pad(samples, (0, (n_frames - 1) * _HOP + _WINDOW - len(samples)))
        frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::_HOP] * np.hanning(_WINDOW)
        power = np.abs(np.fft.rfft(frames)) ** 2 @ _mel_filters(self.n_mels)  # (frames, mels)
        levels = np.log(np.maximum(power, max(_RANGE * power.max(), 1e-20)))
        levels -= levels.mean(axis=0)  # Takes out the colour of the voice and of the microphone.
        return (levels / (levels.std() + 1e-5)).reshape(-1, self.width).astype(np.float16)

    def vectors(self, stored: Array) -> Array:
        return stored.astype(np.float32)


def read_audio(path: Path) -> Array:
    """Mono, at 16 kHz."""
    soundfile = optional("soundfile", extra="speech")
    from scipy.signal import resample_poly  # Here, since it is slow to import.

    try:
        with path.open("rb") as file:
            header = file.read(12)
            file.seek(0)
            samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, soundfile.LibsndfileError) as error:
        reason = getattr(error, "error_string", None) or getattr(error, "strerror", error)
        raise InputError(f"{path} cannot be read as audio ({reason}). Replace it, or leave it out.") from None
    # libsndfile reads what is left of a WAV file without a word. A streamed one declares a size of 2 GB or more.
    declared = struct.unpack("<I", header[4:8])[0] if header.startswith(b"RIFF") else 0
    cut_short = path.stat().st_size + 8 < declared < 2**31 - 2**16
    if cut_short or not len(samples) or not np.isfinite(samples).all():
        raise InputError(f"{path} is cut short, empty or holds no valid sound. Replace it, or leave it out.")
    return resample_poly(samples.mean(axis=1), RATE, rate)


@cache
def _mel_filters(n_mels: int) -> Array:
    """Triangles (frequencies, mels), evenly spaced on the mel scale."""
    mels = np.log1p(np.fft.rfftfreq(_WINDOW, 1 / RATE) / 700)
    centres, spacing = np.linspace(0, mels[-1], n_mels + 2, retstep=True)
    return (1 - np.abs(mels[:, None] - centres[1:-1]) / spacing).clip(min=0)
