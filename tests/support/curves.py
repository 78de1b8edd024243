"""Learning curves whose fate under the median rule is known."""

import math

NAN = math.nan


# Losses, and the step at which the median rule must stop each, worked out by hand.
# The first three have running means of 7.0, 3.5 and 10.0 at step 4, and 6.0, 3.0 and 10.0 at step 5.
TABLE = [
    ([10, 8, 6, 4, 2, 0], None),
    ([5, 4, 3, 2, 1, 0], None),
    ([10, 10, 10, 10, 10, 10], None),  # too few have finished before it
    (
        [9, 9, 9, 7.5, 0, 0],
        4,
    ),  # 7.5 is worse than the median of 7.0, though not checked before step 4
    (
        [9, 9, 9, 6.9, 6.9, 0],
        5,
    ),  # better than 7.0, but worse than 6.0; a mean (6.83) would stop it at step 4
    ([NAN, NAN, NAN, NAN, 0, 0], 4),
    ([5, 9, NAN, 9, 9, 9], None),  # its best counts, and at step 6 a tie with 5.0 is not worse
    ([7.4, 7.4, 7.4, 7.4, 7.4, 7.4], 4),  # now the median of four is (7.0 + 7.67) / 2 = 7.33
    ([7.3, 7.3, 7.3, 7.3, 7.3, 7.3], 5),  # and (6.0 + 8.0) / 2 = 7.0
]
