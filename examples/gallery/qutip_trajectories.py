"""QuTiP: Monte Carlo trajectories of a decaying qubit, with its parallel map."""

import numpy as np
from qutip import basis, mcsolve, sigmam, sigmax, sigmaz

if __name__ == "__main__":
    result = mcsolve(
        sigmax(),
        basis(2, 0),
        np.linspace(0, 3, 10),
        c_ops=[0.7 * sigmam()],
        e_ops=[sigmaz()],
        ntraj=12,
        seeds=1,
        options={"map": "parallel", "num_cpus": 2, "progress_bar": ""},
    )
    print("mean", round(result.expect[0][-1], 8))
