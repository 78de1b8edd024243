"""pandarallel: `apply` on the parts of a table, side by side."""

import pandas as pd
from pandarallel import pandarallel

if __name__ == "__main__":
    pandarallel.initialize(nb_workers=2, verbose=0)
    table = pd.DataFrame({"x": range(20)})
    print("total", table["x"].parallel_apply(lambda x: x * x).sum())
