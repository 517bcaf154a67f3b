"""A slow, plain evaluator of the rule language, written from the manual, and random rules to hold the grader to it.

It shares no code with the grader. When a meaning changes, change it here from the manual's new words.

- `things` says what names stand for, and `recording` what the episode holds.
- `motion`, `touch`, `holding` and `pairs` measure it at every sample. `signals` and `terms` give the manual's terms.
- `logic` judges a rule at every sample, and `verdicts` a whole episode.
- `trials` makes the episodes and `generator` the rules. `comparison` sets the two graders side by side.
"""
