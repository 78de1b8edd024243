"""DEAP GP + restore/checkpoint; mutEphemeral re-draws constants from restored trees."""

import functools
import operator
import random
import warnings

import hpcrun
from deap import algorithms, base, creator, gp, tools
from witness import witness

warnings.filterwarnings("ignore", message="Ephemeral")


def ratio(a, b):
    return a / b if abs(b) > 1e-9 else 1.0


pset = gp.PrimitiveSet("law", 1)
for op in (operator.add, operator.sub, operator.mul, ratio):
    pset.addPrimitive(op, 2)
pset.addEphemeralConstant("real", functools.partial(random.uniform, -2, 2))
pset.addEphemeralConstant("whole", lambda: random.randint(1, 5))
creator.create("Error", base.Fitness, weights=(-1.0,))
creator.create("Tree", gp.PrimitiveTree, fitness=creator.Error)


def evaluate(tree, xs):
    f = tb.compile(tree)
    err = sum(abs(f(x) - (1.7 * x * x - x + 3)) for x in xs)
    witness(tree, 0.03)
    return (err,)


tb = base.Toolbox()
tb.register("map", hpcrun.map)
tb.register("compile", gp.compile, pset=pset)
tb.register("evaluate", evaluate, xs=[i / 4 for i in range(-8, 9)])
tb.register("select", tools.selTournament, tournsize=3)
tb.register("mate", gp.cxOnePoint)
tb.register("mutate", gp.mutUniform, expr=functools.partial(gp.genFull, min_=0, max_=2), pset=pset)
for name in ("mate", "mutate"):
    tb.decorate(name, gp.staticLimit(operator.attrgetter("height"), 7))
pop = [creator.Tree(gp.genHalfAndHalf(pset, 1, 3)) for _ in range(24)]
gen, pop = hpcrun.restore((0, pop))
while True:
    for t, fit in zip(pop, hpcrun.map(tb.evaluate, pop), strict=True):
        t.fitness.values = fit
    if gen == 5:
        break
    pop = algorithms.varAnd(tb.select(pop, len(pop)), tb, 0.6, 0.3)
    for t in pop[::2]:
        gp.mutEphemeral(t, "all")
    gen += 1
    hpcrun.checkpoint((gen, pop))
best = tools.selBest(pop, 1)[0]
print("RESULT", repr((best.fitness.values, str(best))))
