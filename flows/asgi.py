"""uvicorn's command line, with less garbage collection: a fifth of Prefect's start otherwise."""

import uvicorn

from sim_core import process_tuning

if __name__ == "__main__":
    process_tuning.collect_rarely()
    uvicorn.main()
