"""A social media feed."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from sim_core.actions import Array
from sim_core.env.earshot import FEW
from sim_core.env.toolbox import as_json
from sim_core.env.tools import AgentId, Caller, tool
from sim_core.worlds.indexed import Indexed


class _Pairs:
    """Pairs of numbers, which can be looked up by the first and counted by the second."""

    def __init__(self, pairs: Iterable[Iterable[int]]) -> None:
        self.of: defaultdict[int, set[int]] = defaultdict(set)
        self.counts: defaultdict[int, int] = defaultdict(int)
        for pair in pairs:
            self.add(*pair)

    def add(self, first: int, second: int) -> None:
        self.of[first].add(second)
        self.counts[second] += 1

    def remove(self, first: int, second: int) -> None:
        self.of[first].remove(second)
        self.counts[second] -= 1


class _Index:
    """A feed's arrays by agent. `room` has, by name, a longer array of which one is the start."""

    def __init__(self, feed: "Feed") -> None:
        self.posted = _Pairs(np.column_stack([feed.author, feed.origin]).tolist())
        self.likes = _Pairs(feed.likes.tolist())
        self.followings = _Pairs(feed.followings.tolist())
        self.posts_by: defaultdict[int, list[int]] = defaultdict(list)
        for post, author in enumerate(feed.author.tolist()):
            self.posts_by[author].append(post)
        self.room: dict[str, Array] = {}


class Feed(Indexed[_Index]):
    """Agents post, like, repost and follow. Each sees a ranked feed of those whom it follows."""

    fixed_population = True
    concurrent = True
    undoes_itself = True
    fixed = ("follows",)
    tables = {
        "posts": {
            "post": Annotated[int, "The post, from 0"],
            "author": int,
            "text": str,
            "origin": Annotated[int, "The post that this repeats; itself if it is new"],
        },
        "likes": {"agent": int, "post": Annotated[int, "The original post"]},
        "follows": {"follower": int, "followed": int},
    }

    ranking: Literal["recent", "popular", "random"] = "recent"
    size: Annotated[int, Field(ge=1)] = 5
    follows: Literal["heard", "nobody"] = "heard"
    max_length: Annotated[int, Field(ge=1)] = 280

    descriptions = {
        "ranking": "The order of the posts in a feed",
        "size": "The number of posts that a feed shows",
        "follows": "Whom agents follow at the start",
        "max_length": "The most characters in a post",
        "posts": "The number of original posts so far",
        "reposts": "The number of reposts so far",
        "likes": "The number of likes so far",
    }

    def setup(self) -> None:
        self.texts: dict[int, str] = {}  # Of original posts.
        self.author = np.zeros(0, np.int64)
        self.origin = np.zeros(0, np.int64)
        self.likes = np.zeros((0, 2), np.int64)  # Agent and original post.
        self.followings = np.zeros((0, 2), np.int64)
        self.shuffle = int(self.rng.integers(2**62))

    @tool
    def post(self, author: Caller, text: str) -> int:
        """Publish a post. Return its number."""
        if not text.strip() or len(text) > self.max_length:
            raise ValueError(f"a post has from 1 to {self.max_length} characters.")
        self.texts[len(self.author)] = text
        self.on_undo(self.texts.pop, len(self.author))
        return self._publish(author, len(self.author))

    @tool
    def repost(self, agent: Caller, post: int) -> int:
        """Pass a post on to those who follow you. Return the new post's number."""
        origin = self._origin_of(agent, post)
        if origin in self._indexed().posted.of[agent]:
            raise ValueError("you have posted that already.")
        return self._publish(agent, origin)

    @tool
    def like(self, agent: Caller, post: int) -> None:
        """Like a post."""
        origin = self._origin_of(agent, post)
        if origin in self._indexed().likes.of[agent]:
            raise ValueError("you have liked that already.")
        self._add_pair(self._indexed().likes, agent, origin)
        self._append("likes", (agent, origin))
        self.record("likes", agent=agent, post=origin)

    @tool
    def follow(self, follower: Caller, followed: AgentId) -> None:
        """Have another agent's posts in your feed."""
        if follower == followed or self._follows(follower, np.array([followed]))[0]:
            raise ValueError(f"you follow agent {followed} already, or are that agent.")
        self._add_pair(self._indexed().followings, follower, followed)
        self._append("followings", (follower, followed))
        self.record("follows", follower=follower, followed=followed)

    @tool(readonly=True)
    def read_feed(self, agent: Caller) -> list[dict[str, Any]]:
        """Return your feed, best first: post, author, text, likes, reposts."""
        index = self._indexed()
        posts = self._most_recent(agent) if self.ranking == "recent" else self._ranked(agent)
        return [
            {
                "post": post,
                "author": int(self.author[post]),
                "text": self.texts[origin],
                "likes": index.likes.counts[origin],
                "reposts": index.posted.counts[origin] - 1,
            }
            for post, origin in zip(posts, self.origin[posts].tolist(), strict=True)
        ]

    def metrics(self) -> Mapping[str, Any]:
        posts = len(self.texts)
        return {"posts": posts, "reposts": len(self.author) - posts, "likes": len(self.likes)}

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        lines = "".join(f"\n{as_json(post)}" for post in self.read_feed(agent))
        return f"Your feed:{lines}\n" if lines else "Your feed is empty."

    def _indexed(self) -> _Index:
        return self._index_for(self.texts)

    def _make_index(self) -> _Index:
        return _Index(self)

    def _most_recent(self, agent: int) -> list[int]:
        by_origin: dict[int, int] = {}
        for post in self._newest_first(agent):
            by_origin.setdefault(self.origin[post], post)
            if len(by_origin) == self.size:
                break
        return list(by_origin.values())

    def _newest_first(self, agent: int) -> Iterator[int]:
        """Yield the posts that an agent sees, looking no further back than the caller reads."""
        if (by_author := self._of_few_authors(agent)) is not None:
            yield from heapq.merge(*map(reversed, by_author), reverse=True)
            return
        end = len(self.author)
        span = 4 * self.size if self.world.hearing_undoes_itself else end  # As in `World.earshot`.
        while end:
            start = max(end - span, 0)
            yield from self._seen_among(agent, start, end).tolist()
            end, span = start, 4 * span

    def _ranked(self, agent: int) -> list[int]:
        if (by_author := self._of_few_authors(agent)) is None:
            newest_first = self._seen_among(agent, 0, len(self.author))
        else:
            newest_first = np.sort(np.fromiter(itertools.chain(*by_author), int))[::-1]
        posts = newest_first[np.sort(np.unique(self.origin[newest_first], return_index=True)[1])]
        if self.ranking == "popular":
            posts = posts[np.argsort(-self._mentions(self.origin[posts]), kind="stable")]
        else:
            # A stream of its own, because reading must change nothing.
            rng = np.random.default_rng([self.shuffle, self.now.step, agent, 1])
            posts = rng.permutation(posts)
        best: list[int] = posts[: self.size].tolist()
        return best

    def _mentions(self, origins: Array) -> Array:
        """Return how often each original post was liked or published."""
        if len(origins) > len(self.origin) // FEW:
            return np.bincount(np.concatenate([self.likes[:, 1], self.origin]))[origins]
        liked, posted = self._indexed().likes.counts, self._indexed().posted.counts
        return np.array([liked[origin] + posted[origin] for origin in origins.tolist()], int)

    def _of_few_authors(self, agent: int) -> list[list[int]] | None:
        """Return the posts of each one whom an agent follows, or None if they may be many."""
        index, heard = self._indexed(), []
        if len(chosen := index.followings.of[agent]) > FEW:
            return None
        if self.follows == "heard":
            if (near := self.world.earshot(agent, speaking=False)) is None:
                return None
            heard = near[self.world.hears(agent, near)].tolist()
        return [index.posts_by[author] for author in chosen.union(heard) - {agent}]

    def _seen_among(self, agent: int, start: int, end: int) -> Array:
        """Return, newest first, the posts from `start` to before `end` that an agent sees."""
        authors = self.author[start:end]
        return start + np.flatnonzero(self._follows(agent, authors) & (authors != agent))[::-1]

    def _follows(self, agent: int, authors: Array) -> Array:
        followed = self._indexed().followings.of[agent]
        if len(authors) < len(followed):
            chosen = np.array([author in followed for author in authors.tolist()], bool)
        else:
            chosen = np.isin(authors, list(followed))
        return chosen | self.world.hears(agent, authors) if self.follows == "heard" else chosen

    def _origin_of(self, agent: int, post: int) -> int:
        if not 0 <= post < len(self.origin) or not (
            self.author[post] == agent or self._follows(agent, self.author[post : post + 1])[0]
        ):
            raise ValueError(f"you can see no post {post}.")
        return int(self.origin[post])

    def _publish(self, author: int, origin: int) -> int:
        post, index = len(self.author), self._indexed()
        self._add_pair(index.posted, author, origin)
        index.posts_by[author].append(post)
        self.on_undo(index.posts_by[author].pop)
        self._append("author", author)
        self._append("origin", origin)
        self.record("posts", post=post, author=author, text=self.texts[origin], origin=origin)
        return post

    def _add_pair(self, pairs: _Pairs, first: int, second: int) -> None:
        pairs.add(first, second)
        self.on_undo(pairs.remove, first, second)

    def _append(self, name: str, row: int | tuple[int, int]) -> None:
        """Add a row to one of the arrays, which is copied only when it has doubled."""
        rows, room = getattr(self, name), self._indexed().room
        if name not in room or rows.base is not room[name] or len(rows) == len(room[name]):
            room[name] = np.concatenate([rows, np.zeros((len(rows) + 1, *rows.shape[1:]), int)])
        room[name][len(rows)] = row
        self.on_undo(setattr, self, name, rows)
        setattr(self, name, room[name][: len(rows) + 1])
