def guess(x, slope):
    return slope * x
