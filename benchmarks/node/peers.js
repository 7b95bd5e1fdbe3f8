// One timed run of a peer from npm. It checks its results, and prints items a second.
const assert = require("node:assert");
const { spawn } = require("node:child_process");

async function batchCluster({ argv, tasks, workers, bulk, tuned }) {
  const { BatchCluster, Task } = require("batch-cluster");
  const tuning = {
    streamFlushMillis: 0,
    minDelayBetweenSpawnMillis: 0,
    maxTasksPerProcess: 1e9,
    maxProcAgeMillis: 0,
  };
  const cluster = new BatchCluster({
    processFactory: () => spawn(argv[0], argv.slice(1)),
    versionCommand: "version",
    pass: "PASS",
    fail: "FAIL",
    maxProcs: workers,
    ...(tuned ? tuning : {}),
  });
  const run = (n) => cluster.enqueueTask(new Task(`${n}`, (stdout) => parseInt(stdout)));
  const numbers = [...Array(tasks).keys()];
  await Promise.all(numbers.slice(0, tuned ? 200 : 1).map(run));

  const began = performance.now();
  let results = [];
  if (bulk) results = await Promise.all(numbers.map(run));
  else for (const n of numbers) results.push(await run(n));
  const elapsed = performance.now() - began;
  assert.deepStrictEqual(results, numbers);
  await cluster.end();
  return (tasks * 1000) / elapsed;
}

async function exiftoolVendored({ paths, workers }) {
  const { ExifTool } = require("exiftool-vendored");
  const began = performance.now();
  const tool = new ExifTool({ maxProcs: workers });
  const results = await Promise.all(paths.map((path) => tool.read(path)));
  const elapsed = performance.now() - began;
  assert.deepStrictEqual(results.map((tags) => tags.SourceFile), paths);
  await tool.end();
  return (paths.length * 1000) / elapsed;
}

const request = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
({ batchCluster, exiftoolVendored })[request.peer](request).then(console.log);
