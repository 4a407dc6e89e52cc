"""Why a folder is refused, and what the refusal offers. Nothing is ever read by the guesses that are made here."""
