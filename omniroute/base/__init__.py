"""What every other package builds on: refusals, time, JSON, the data folder and the state actor."""
