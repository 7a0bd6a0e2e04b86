"""Outside envs as games for a world, vector envs, and the env server with its clients."""

TOKEN_VARIABLE = "SIMSWEEP_ENV_TOKEN"
