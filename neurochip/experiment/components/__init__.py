"""Components that run in Python once per frame: task, limb, decoder, subject and controller."""
