"""The steps that must be atomic, since XCLAIM and XACK do not check who owns an entry.

A consumer's name says how long it keeps an entry: `batchpool:<milliseconds>:<who>`. An entry that
has been idle for that long is anyone's to claim. For a real consumer the time is its lease. A job
that waits for a retry belongs to `batchpool:<delay>:waiting`, which is nobody. So an unfinished job
is always in the group's pending list, and there is no second record to keep in step with it.

KEYS are the stream, the dead letters and perhaps the results. ARGV begins with the group and us.
"""

_SHARED = """
local stream, dead_letters, results = KEYS[1], KEYS[2], KEYS[3]
local group, me = ARGV[1], ARGV[2]

local function find_entry(id)
  return redis.call('XRANGE', stream, id, id)[1]
end

local function bury(id, attempts, reason)
  local entry = find_entry(id)
  local fields = entry and entry[2] or {}
  local payload, headers = '', {}
  for i = 1, #fields, 2 do
    if fields[i] == 'payload' then payload = fields[i + 1]
    else headers[fields[i]] = fields[i + 1] end
  end
  redis.call('XADD', dead_letters, '*', 'id', id, 'payload', payload,
             'headers', cjson.encode(headers), 'attempts', attempts, 'error', reason)
  redis.call('XACK', stream, group, id)
end

-- Redis 7 forgets a deleted entry without a trace when it is claimed, so look first.
local function give(id, owner, attempts)
  local entry = find_entry(id)
  if entry then
    redis.call('XCLAIM', stream, group, owner, 0, id, 'RETRYCOUNT', attempts, 'JUSTID')
  else
    bury(id, attempts, 'the entry was deleted from the stream before the job was finished')
  end
  return entry
end

local function put_off(id, milliseconds, attempts)
  give(id, 'batchpool:' .. milliseconds .. ':waiting', attempts)
end
"""

#: Further ARGV: our lease in milliseconds, and a limit. Returns [id, fields, attempt] for each.
CLAIM = (
    _SHARED
    + """
local lease, limit = ARGV[3], tonumber(ARGV[4])
local claimed = {}
for _, row in ipairs(redis.call('XINFO', 'CONSUMERS', stream, group)) do
  local consumer = {}
  for i = 1, #row, 2 do consumer[row[i]] = row[i + 1] end
  local keeps_for = string.match(consumer.name, '^batchpool:(%d+):')
  if consumer.pending > 0 and #claimed < limit then
    local overdue = redis.call('XPENDING', stream, group, 'IDLE', keeps_for or lease,
                               '-', '+', limit - #claimed, consumer.name)
    for _, pending in ipairs(overdue) do
      local id, attempt = pending[1], pending[4] + 1
      local entry = give(id, me, attempt)
      if entry then claimed[#claimed + 1] = {id, entry[2], attempt} end
    end
  elseif consumer.pending == 0 and keeps_for and consumer.idle > 10 * lease then
    redis.call('XGROUP', 'DELCONSUMER', stream, group, consumer.name)
  end
end
return claimed
"""
)

#: Further ARGV: a step, an id, an attempt and a value for each report. Returns for each 1 if it
#: was done, 0 if the job is not ours, or the message of an error.
REPORT = (
    _SHARED
    + """
local function apply(step, id, attempt, value)
  local pending = redis.call('XPENDING', stream, group, id, id, 1)[1]
  if step == 'complete' then
    -- Work that is done counts whoever owns the job by now, but only once.
    if pending then
      redis.call('XADD', results, '*', 'id', id, 'result', value)
      redis.call('XACK', stream, group, id)
    end
    return 1
  end
  if not pending or pending[2] ~= me then return 0 end
  if step == 'extend' then
    if find_entry(id) then give(id, me, pending[4]) end
    return 1
  end
  -- We may have claimed the job again ourselves. The older delivery then has no say.
  if pending[4] ~= attempt then return 0 end
  if step == 'release' then put_off(id, 0, attempt - 1)
  elseif step == 'retry' then put_off(id, value, attempt)
  else bury(id, attempt, value) end
  return 1
end

local answers = {}
for i = 3, #ARGV, 4 do
  local _, answer = pcall(apply, ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2]), ARGV[i + 3])
  answers[#answers + 1] = type(answer) == 'table' and answer.err or answer
end
return answers
"""
)

#: Further ARGV: the ids that we know we hold. Hands back our other entries, whose delivery was
#: lost with a connection, and takes our name out of the group if nothing is left under it.
RELEASE_UNSEEN = (
    _SHARED
    + """
local known, kept = {}, 0
for i = 3, #ARGV do known[ARGV[i]] = true end
for _, pending in ipairs(redis.call('XPENDING', stream, group, '-', '+', 2147483647, me)) do
  if known[pending[1]] then kept = kept + 1
  else put_off(pending[1], 0, math.max(pending[4] - 1, 0)) end
end
if kept == 0 then redis.call('XGROUP', 'DELCONSUMER', stream, group, me) end
"""
)
