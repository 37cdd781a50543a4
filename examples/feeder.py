"""A NumPy feeder of the usual kind, standing in for yours. It knows nothing of basar."""

import numpy as np

NECK = 2


class Feeder:
    """Clips `(N, C, T, V, M)`, served one by one: cropped, normalised and resampled."""

    def __init__(self, data, labels, keep=0.9, window=16):
        self.data, self.labels, self.keep, self.window = data, labels, keep, window

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        clip = np.array(self.data[index])

        length = np.count_nonzero(np.abs(clip).sum((0, 2, 3)))
        margin = round((1 - self.keep) * length / 2)
        clip = clip[:, margin : length - margin]

        clip -= clip[:, :1, :1, :1].copy()
        clip /= np.linalg.norm(clip[:, 0, NECK, 0])

        frames = np.arange(clip.shape[1])
        times = np.linspace(0, frames[-1], self.window)
        clip = np.apply_along_axis(lambda values: np.interp(times, frames, values), 1, clip)
        return clip.astype(np.float32), self.labels[index]
