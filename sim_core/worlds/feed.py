"""A social media feed."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from sim_core.actions import Array
from sim_core.env.module import Module
from sim_core.env.toolbox import as_json
from sim_core.env.tools import AgentId, Caller, tool


class Feed(Module):
    """Agents post, like, repost and follow. Each sees a ranked feed of those whom it follows."""

    fixed_population = True
    concurrent = True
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
        return self._publish(author, len(self.author))

    @tool
    def repost(self, agent: Caller, post: int) -> int:
        """Pass a post on to those who follow you. Return the new post's number."""
        origin = self._origin_of(agent, post)
        if ((self.author == agent) & (self.origin == origin)).any():
            raise ValueError("you have posted that already.")
        return self._publish(agent, origin)

    @tool
    def like(self, agent: Caller, post: int) -> None:
        """Like a post."""
        origin = self._origin_of(agent, post)
        if (self.likes == (agent, origin)).all(axis=1).any():
            raise ValueError("you have liked that already.")
        self.likes = np.vstack([self.likes, (agent, origin)])
        self.record("likes", agent=agent, post=origin)

    @tool
    def follow(self, follower: Caller, followed: AgentId) -> None:
        """Have another agent's posts in your feed."""
        if follower == followed or self._follows(follower, np.array([followed]))[0]:
            raise ValueError(f"you follow agent {followed} already, or are that agent.")
        self.followings = np.vstack([self.followings, (follower, followed)])
        self.record("follows", follower=follower, followed=followed)

    @tool(readonly=True)
    def read_feed(self, agent: Caller) -> list[dict[str, Any]]:
        """Return your feed, best first: post, author, text, likes, reposts."""
        newest_first = np.flatnonzero(self._follows(agent, self.author) & (self.author != agent))[
            ::-1
        ]
        posts = newest_first[np.sort(np.unique(self.origin[newest_first], return_index=True)[1])]
        likes = np.bincount(self.likes[:, 1], minlength=len(self.origin))[self.origin]
        reposts = np.bincount(self.origin, minlength=len(self.origin))[self.origin] - 1
        if self.ranking == "popular":
            posts = posts[np.argsort(-(likes + reposts)[posts], kind="stable")]
        elif self.ranking == "random":
            # A stream of its own, because reading must change nothing.
            posts = np.random.default_rng([self.shuffle, self.now.step, agent, 1]).permutation(
                posts
            )
        return [
            {
                "post": post,
                "author": int(self.author[post]),
                "text": self.texts[int(self.origin[post])],
                "likes": int(likes[post]),
                "reposts": int(reposts[post]),
            }
            for post in posts[: self.size].tolist()
        ]

    def metrics(self) -> Mapping[str, Any]:
        posts = len(self.texts)
        return {"posts": posts, "reposts": len(self.author) - posts, "likes": len(self.likes)}

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        lines = "".join(f"\n{as_json(post)}" for post in self.read_feed(agent))
        return f"Your feed:{lines}\n" if lines else "Your feed is empty."

    def _follows(self, agent: int, authors: Array) -> Array:
        chosen = np.isin(authors, self.followings[self.followings[:, 0] == agent, 1])
        return chosen | self.world.hears(agent, authors) if self.follows == "heard" else chosen

    def _origin_of(self, agent: int, post: int) -> int:
        if not 0 <= post < len(self.origin) or not (
            self.author[post] == agent or self._follows(agent, self.author[post : post + 1])[0]
        ):
            raise ValueError(f"you can see no post {post}.")
        return int(self.origin[post])

    def _publish(self, author: int, origin: int) -> int:
        post = len(self.author)
        self.author, self.origin = np.append(self.author, author), np.append(self.origin, origin)
        self.record("posts", post=post, author=author, text=self.texts[origin], origin=origin)
        return post
