"""Control the stimulator from a Gymnasium agent: here, an integral rule on the cursor's error."""

import gymnasium

environment = gymnasium.make(
    "neurochip.environment:Neurochip-v0",
    protocol="adaptive-fes",
    changes={"bridge.duration": "2 min"},
)
observation, info = environment.reset(seed=1)
rewards, is_over = [], False
while not is_over:
    target, cursor, action = observation[0], observation[2], observation[-2:].copy()
    if target > 0:
        action[0] += 0.2 * (target - cursor)
    else:
        action[1] += 0.2 * (cursor - target)
    observation, reward, _, is_over, info = environment.step(action)
    rewards.append(reward)
print(f"Mean error {-sum(rewards) / len(rewards):.2f}; last settings {info['settings']}")
