"""Reinforcement learning with stable-baselines3.

The model holds its environment, so it is all the state.
"""

from stable_baselines3 import PPO

import hpcrun

model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=2, verbose=1)

first, model = hpcrun.restore((0, model))
for part in range(first, 20):
    model.learn(128, reset_num_timesteps=False)
    hpcrun.checkpoint((part + 1, model))
print("RESULT", sum(float(weights.detach().sum()) for weights in model.policy.parameters()))
