"""A critic learns what each junction of a maze is worth, and an actor learns where to turn.

A leads left to B (left pays 0, right 5) and right to C (left pays 2, right 0).
"""

import matplotlib.pyplot as plt
import numpy as np

from neurochip.control.textbook import maze_policy, maze_values

SEEDS = range(20)
values = np.mean([maze_values(trials=600, seed=seed) for seed in SEEDS], axis=0)
left = np.mean([maze_policy(seed=seed) for seed in SEEDS], axis=0)

figure, (critic, actor) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
critic.plot(values, label=["A", "B", "C"])
critic.hlines([1.75, 2.5, 1.0], 0, len(values), colors="grey", linestyles=":", label="exact")
critic.set(xlabel="Trial", ylabel="Value", title="Critic, under random turns")
critic.legend(ncols=4, loc="lower right")
actor.plot(left, label=["A", "B", "C"])
actor.set(xlabel="Trial", ylabel="Probability of turning left", title="Actor", ylim=(0, 1))
actor.legend()
figure.suptitle(f"Mean of {len(SEEDS)} seeds")
figure.savefig("textbook_maze.png", dpi=120)
print("Wrote textbook_maze.png")
