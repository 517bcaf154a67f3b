"""A slow, plain evaluator of the rule language, written from the manual, and random rules to hold the grader to it.

It shares no code with the grader, and must stay that way: when a meaning changes, change it here from the manual's words.

`things` says what names stand for. `motion`, `touch` and `holding` measure an episode at every sample, and `terms` turns
that into signals and predicates. `logic` judges a rule at every sample, and `verdicts` a whole episode.
`trials` makes the episodes, `generator` the rules, and `comparison` sets the two graders side by side.
"""
