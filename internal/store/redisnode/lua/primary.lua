-- A primary that has become a replica still runs scripts, on data that may be old.
-- So a script that wrote nothing, or caught its errors, ends with this write of
-- nothing. It returns the error for the whole script, which makes go-redis hang up.
--
-- A full server refuses a write that may add data only if that is the script's first
-- write. So a script that has to work on a full server begins with a removal or an expiry.

local function refusal_of_replica(key)
  local reply = redis.pcall('ZREM', key, '\31')
  return type(reply) == 'table' and string.find(reply.err, 'READONLY', 1, true) and
    {err = "READONLY You can't write against a read only replica."}
end
