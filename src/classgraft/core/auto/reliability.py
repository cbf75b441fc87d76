import numpy as np


def judge(frame, prior, found):
    n = len(frame)
    return 1 - (1 - 0.6 * n / (n + 10)) / (1 + found.counts), np.zeros(len(found.counts), bool)
