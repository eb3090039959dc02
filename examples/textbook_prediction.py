"""The prediction error moves from a reward to its cue, and dips when the reward is left out."""

import matplotlib.pyplot as plt

from neurochip.control.textbook import conditioning

td_errors, omitted = conditioning()

figure, axes = plt.subplot_mosaic(
    [["all", "first"], ["all", "last"], ["all", "omitted"]],
    figsize=(9, 4.5),
    layout="constrained",
)
image = axes["all"].imshow(td_errors, aspect="auto", origin="lower", vmax=0.2, cmap="Reds")
axes["all"].set(xlabel="Step", ylabel="Trial", title="Cue at step 100, reward at 200")
figure.colorbar(image, label="TD error", extend="max")
for name, title, trace in [
    ("first", "First trial", td_errors[0]),
    ("last", "After learning", td_errors[-1]),
    ("omitted", "Reward left out", omitted),
]:
    axes[name].plot(trace)
    axes[name].set(title=title, ylabel="TD error", ylim=(-1.1, 1.1))
axes["omitted"].set_xlabel("Step")
figure.savefig("textbook_prediction.png", dpi=120)
print("Wrote textbook_prediction.png")
