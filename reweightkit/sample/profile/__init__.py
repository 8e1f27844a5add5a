"""All that is inferred about a user's samples. Each conclusion is a line of the job's report.

tree           which rows of one tree are one event, from its `numbers` or an `excerpt` of it
shared_events  which trees hold the same events
trainings      how the job's models identified their events
identity       all of these, for the samples of a job
folds          what decides an event's fold
values         rounding, sentinels and uneven weights; `assume` has the keys that state them
arrays         identity and folds for samples in memory
"""
