"""The pump trips when its pressure has been high for three samples."""


def decide(windows):
    return windows[:, -3:, 0].min(axis=1) > 6
