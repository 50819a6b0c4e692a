"""Makes the plan: it asks the subjects and the operations, and merges what they propose."""
