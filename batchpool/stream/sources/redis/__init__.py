"""Jobs from a Redis stream. Needs the `redis` extra, and Redis 6.2 or later."""

from batchpool.stream.sources.redis._source import RedisSource

__all__ = ["RedisSource"]
