"""What a model agent remembers of its past steps."""

from sim_core.store.records import Counts

# Fewer than most text has, so that the allowance holds for any model's tokenizer in practice.
BYTES_PER_TOKEN = 3


def remember(
    memory: list[str], entry: str, most_steps: int, most_tokens: int, unseen: int, counts: Counts
) -> None:
    """Add a step's `entry`, and forget the oldest until both limits hold.

    No prompt has shown the last `unseen` entries, this one included. What is lost that an agent
    with a memory of `most_steps` could be expected to know is added to `counts`.
    """
    room = most_tokens * BYTES_PER_TOKEN
    if len(encoded := entry.encode()) > room:
        # Whole lines only, since half of a quoted message would no longer read as a quotation.
        entry = encoded[:room].decode(errors="ignore").rpartition("\n")[0]
        counts.lost_to_memory_tokens += 1
    if entry:
        memory.append(entry)
    while len(memory) > most_steps:
        counts.lost_to_history += len(memory) <= unseen
        del memory[0]
    size = len("\n".join(memory).encode())
    while size > room:
        counts.lost_to_memory_tokens += 1
        size -= len(memory.pop(0).encode()) + 1
