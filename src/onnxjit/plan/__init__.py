"""Planning where each buffer lies, and when each check is made."""
