"""Mesa: `batch_run` of a model in which agents pass coins on."""

import mesa


class Holder(mesa.Agent):
    def __init__(self, model):
        super().__init__(model)
        self.coins = 1

    def step(self):
        if self.coins:
            self.coins -= 1
            self.random.choice(list(self.model.agents)).coins += 1


def richest(model):
    return max(agent.coins for agent in model.agents)


class Economy(mesa.Model):
    def __init__(self, size, seed):
        super().__init__(seed=seed)
        Holder.create_agents(self, size)
        self.datacollector = mesa.DataCollector({"richest": richest})

    def step(self):
        self.agents.shuffle_do("step")
        self.datacollector.collect(self)


if __name__ == "__main__":
    parameters = {"size": [5, 10, 20], "seed": range(4)}
    rows = mesa.batch_run(Economy, parameters, number_processes=2, max_steps=10)
    print("richest", sorted((row["RunId"], row["richest"]) for row in rows))
