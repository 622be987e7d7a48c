-- Tells one server process from another where INFO is denied: by the address of a
-- table, which the system chooses at random at each start. SCRIPT FLUSH moves it too.
-- The script cache cannot tell, since Redis 6.2 copies that to replicas and snapshots.

local function process_id()
  return string.sub(redis.sha1hex(tostring(redis)), 1, 16)
end
