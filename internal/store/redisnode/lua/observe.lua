-- Reads what the recovery and eviction rules go by. It follows primary.lua and process.lua.
--
-- KEYS: one for a proxy to route by, the mark, and the note on evictions.
-- Returns {the mark, the note, TIME, INFO or '' if that is denied, the process's ID}.

local info, stored = redis.pcall('INFO'), redis.call('MGET', KEYS[2], KEYS[3])
return refusal_of_replica(KEYS[3]) or
  {stored[1] or '', stored[2] or '', redis.call('TIME'), type(info) == 'string' and info or '', process_id()}
