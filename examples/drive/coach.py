"""A fuel-saving coach. It stands in for a model whose rules you do not know."""

import numpy as np


def advise(windows):
    rpm, speed, pedal = np.moveaxis(windows, 2, 0)
    pressing = pedal[:, -2:].min(axis=1) > 0.35
    revving = (rpm[:, -3:].min(axis=1) > 1700) & (speed[:, -1] < 50)
    return np.select([pressing, revving], ["ease off", "shift up"], "carry on")
