"""Ray: starting it, submitting jobs to it, and what those jobs run."""
