"""nevergrad ask/tell through map; the candidate is the value, not nevergrad's wrapper."""

import hpcrun
import nevergrad as ng
from witness import cost

optimizer = ng.optimizers.TwoPointsDE(parametrization=3, budget=100, num_workers=10)
for _ in range(10):
    asked = [optimizer.ask() for _ in range(10)]
    for candidate, loss in zip(asked, hpcrun.map(cost, [one.value for one in asked]), strict=True):
        optimizer.tell(candidate, loss)
print("RESULT", repr(optimizer.provide_recommendation().value.tolist()))
