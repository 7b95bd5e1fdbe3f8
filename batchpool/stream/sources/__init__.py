"""Sources of jobs: `memory`, `redis` and `zeebe`. Import the one that you use."""
