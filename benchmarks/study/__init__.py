"""A simulation study of the checks and intervals: false alarms, faults caught, and coverage."""
