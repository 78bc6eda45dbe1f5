"""Table functions from Python: registration, the bind-time planner, jobs and their UDFs."""
