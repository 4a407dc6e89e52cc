"""`kanmix test`: scoring a run, and showing what it confuses."""
