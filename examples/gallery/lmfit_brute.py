"""lmfit: a brute-force grid with `workers`."""

import lmfit
import numpy as np

X = np.linspace(0, 5, 20)
DATA = 2 * np.exp(-X / 1.5)


def residual(parameters):
    return parameters["height"] * np.exp(-X / parameters["decay"]) - DATA


if __name__ == "__main__":
    parameters = lmfit.Parameters()
    parameters.add("height", value=1, min=0.5, max=3)
    parameters.add("decay", value=1, min=0.5, max=3)
    result = lmfit.Minimizer(residual, parameters).brute(Ns=6, workers=2)
    print("best", result.params.valuesdict())
