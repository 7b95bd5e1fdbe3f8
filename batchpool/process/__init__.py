"""One child process: spawning, pipes, reader threads, stopping, and the orphan guard."""
