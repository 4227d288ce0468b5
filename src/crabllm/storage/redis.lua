-- Everything that replicas must do atomically. The first argument is JSON, {operation, now, ...};
-- any others are bytes. Times travel as text, and amounts go through `whole`, because Lua prints
-- only 14 digits of a number.
local order = cjson.decode(ARGV[1])
local now = tonumber(order.now)
local WINDOW, DAY = 60, 86400
local HOLDS, LEASES, CALLS = 'crabllm:holds', 'crabllm:leases', 'crabllm:calls'
local CACHE, EXPIRIES, CACHE_BYTES = 'crabllm:cache', 'crabllm:cache:expiries', 'crabllm:cache:bytes'
local operations = {}

local function whole(number)
  return number == 0 and '0' or string.format('%.0f', number)
end

local function move(accounts, spent, held, crashed)
  for _, account in ipairs(accounts) do
    local key = 'crabllm:account:' .. account.name
    redis.call('HINCRBY', key, 'spent', whole(spent))
    if crashed then redis.call('HINCRBY', key, 'crashed', whole(crashed)) end
    if redis.call('HINCRBY', key, 'held', whole(held)) < 0 then
      redis.call('HSET', key, 'held', 0) -- The account was deleted under its holds.
    end
    if account.lifetime > 0 then redis.call('EXPIRE', key, account.lifetime) end
  end
end

local function take(id)
  local stored = redis.call('HGET', HOLDS, id)
  redis.call('HDEL', HOLDS, id)
  redis.call('ZREM', LEASES, id)
  return stored and cjson.decode(stored)
end

local function balance(name)
  local stored = redis.call('HMGET', 'crabllm:account:' .. name, 'spent', 'held', 'crashed')
  return { tonumber(stored[1]) or 0, tonumber(stored[2]) or 0, tonumber(stored[3]) or 0 }
end

function operations.balances()
  local balances = {}
  for index, name in ipairs(order.names) do balances[index] = balance(name) end
  return balances
end

-- The same rule as Hold.share_of.
function operations.reserve()
  local hold, free, balances = order.hold, math.huge, {}
  for index, account in ipairs(hold.accounts) do
    balances[index] = balance(account.name)
    free = math.min(free, account.limit - balances[index][1] - balances[index][2])
  end
  if free < hold.least or redis.call('EXISTS', 'crabllm:void:' .. hold.id) == 1 then
    return { -1, balances }
  end
  local amount = hold.most
  if free < amount then amount = math.max(math.min(free, hold.fair), math.floor(free / 2)) end
  local kept = { accounts = hold.accounts, forgiven = hold.forgiven, amount = whole(amount) }
  if order.row ~= cjson.null then kept.row, kept.priced = order.row, hold.priced end
  redis.call('HSET', HOLDS, hold.id, cjson.encode(kept))
  redis.call('ZADD', LEASES, order.lease, hold.id)
  move(hold.accounts, 0, amount)
  return { amount, balances }
end

-- Writes the ledger's row for a hold that lapsed, or with a `sign` of -1 takes it back. The same
-- rule as Hold.row_for; the numbers are the positions in entries.SUMS.
local function crash_row(hold, sign)
  local row, amount = hold.row, tonumber(hold.amount)
  local ending, sums = ',"usage":{"input":' .. hold.amount .. '}}', { [1] = 1, [2] = 1, [4] = amount }
  if hold.priced then
    ending, sums = ',"cost_usd":' .. hold.amount .. 'e-9}', { [1] = 1, [3] = amount, [9] = amount }
  end
  local entry = string.sub(row.entry, 1, -2) .. ending
  if sign > 0 then redis.call('ZADD', CALLS, row.time, entry) else redis.call('ZREM', CALLS, entry) end
  redis.call('SADD', 'crabllm:days', row.day)
  for index, sum in pairs(sums) do
    local key, field = 'crabllm:totals:' .. row.day, index .. row.group
    if redis.call('HINCRBY', key, field, whole(sign * sum)) == 0 then redis.call('HDEL', key, field) end
  end
end

local function settle(hold, spent, crashed)
  local open, estimated = take(hold.id), crashed and spent or 0
  if open then return move(hold.accounts, spent, -tonumber(open.amount), crashed and spent) end
  -- It was charged in full while its process was out of touch, or has yet to arrive.
  local charged = tonumber(redis.call('GET', 'crabllm:charged:' .. hold.id)) or 0
  local lapsed = redis.call('GET', 'crabllm:lapsed:' .. hold.id)
  if lapsed then crash_row(cjson.decode(lapsed), -1) end
  redis.call('DEL', 'crabllm:charged:' .. hold.id, 'crabllm:lapsed:' .. hold.id)
  redis.call('SET', 'crabllm:void:' .. hold.id, 1, 'EX', WINDOW)
  move(hold.accounts, spent - charged, 0, estimated - charged)
end

-- Renews the caller's holds, and charges those that nobody has renewed.
function operations.tend()
  for _, id in ipairs(order.holds) do redis.call('ZADD', LEASES, 'XX', order.lease, id) end
  local lapsed = redis.call('ZRANGEBYSCORE', LEASES, '-inf', order.now, 'LIMIT', 0, 1000)
  for _, id in ipairs(lapsed) do
    local hold = take(id)
    if hold then
      local charge = hold.forgiven and 0 or tonumber(hold.amount)
      move(hold.accounts, charge, -tonumber(hold.amount), charge)
      if hold.row then
        crash_row(hold, 1)
        redis.call('SET', 'crabllm:lapsed:' .. id, cjson.encode(hold), 'EX', DAY)
      end
      redis.call('SET', 'crabllm:charged:' .. id, whole(charge), 'EX', DAY)
    end
  end
  return #lapsed
end

-- A window is a list of "time amount", one for each second, oldest first; see counters.SlidingWindow.
local function bucket(text)
  local time, amount = string.match(text, '(%S+) (%S+)')
  return tonumber(time), tonumber(amount)
end

local function count(key, amount)
  local time, last = now, redis.call('LINDEX', key, -1)
  if last then
    local earlier, counted = bucket(last)
    if math.floor(earlier) >= math.floor(now) then
      time, amount = math.max(earlier, now), amount + counted
      redis.call('RPOP', key)
    end
  end
  redis.call('RPUSH', key, string.format('%.6f %.0f', time, amount))
  redis.call('LTRIM', key, -WINDOW - 1, -1)
  redis.call('EXPIRE', key, WINDOW * 2)
end

local function wait(key, limit)
  if limit == 0 then return 0 end
  local buckets, sum = redis.call('LRANGE', key, 0, -1), 0
  for index = #buckets, 1, -1 do
    local time, amount = bucket(buckets[index])
    if time + WINDOW <= now then break end
    sum = sum + amount
    if sum >= limit then return math.min(time - now, 0) + WINDOW end
  end
  return 0
end

function operations.admit()
  local requests = wait('crabllm:requests:' .. order.name, order.rpm)
  local tokens = wait('crabllm:tokens:' .. order.name, order.tpm)
  if order.rpm > 0 and requests + tokens == 0 then count('crabllm:requests:' .. order.name, 1) end
  return { tostring(requests), tostring(tokens) }
end

local function cache()
  local size = tonumber(redis.call('GET', CACHE_BYTES)) or 0
  for index, item in ipairs(order.cached) do
    size = size + #ARGV[index + 1] - redis.call('HSTRLEN', CACHE, item[1])
    redis.call('HSET', CACHE, item[1], ARGV[index + 1])
    redis.call('ZADD', EXPIRIES, item[2], item[1])
  end
  while true do
    local oldest = redis.call('ZRANGE', EXPIRIES, 0, 0, 'WITHSCORES')
    if not oldest[1] then return redis.call('DEL', CACHE, CACHE_BYTES) end
    if size <= order.capacity and tonumber(oldest[2]) > now then break end
    size = size - redis.call('HSTRLEN', CACHE, oldest[1])
    redis.call('HDEL', CACHE, oldest[1])
    redis.call('ZREM', EXPIRIES, oldest[1])
  end
  redis.call('SET', CACHE_BYTES, whole(size))
  local lasting = tonumber(redis.call('ZRANGE', EXPIRIES, -1, -1, 'WITHSCORES')[2]) - now
  for _, key in ipairs({ CACHE, EXPIRIES, CACHE_BYTES }) do
    redis.call('EXPIRE', key, whole(lasting + 1))
  end
end

function operations.cached()
  local expires = tonumber(redis.call('ZSCORE', EXPIRIES, order.key)) or 0
  return expires > now and redis.call('HGET', CACHE, order.key)
end

function operations.clear_cache()
  redis.call('DEL', CACHE, EXPIRIES, CACHE_BYTES)
end

-- The same rule as entries.trusted_time.
local function trusted_time()
  local before = string.format('%.6f', now - order.probation)
  local last = redis.call('ZREVRANGEBYSCORE', CALLS, before, '-inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
  if last and now - tonumber(last) > order.max_gap then return tonumber(last) end
  return now
end

function operations.prune()
  redis.call('ZREMRANGEBYSCORE', CALLS, '-inf', string.format('(%.6f', trusted_time() - order.retention))
  redis.call('ZREMRANGEBYRANK', CALLS, 0, whole(-order.rows - 1))
end

-- A batch whose answer was lost is sent again, so each process's latest is remembered.
function operations.write()
  local latest = 'crabllm:batch:' .. order.writer
  if redis.call('GET', latest) == order.batch then return end
  redis.call('SET', latest, order.batch, 'EX', 7 * DAY)
  for _, settled in ipairs(order.holds) do settle(settled[1], settled[2], settled[3]) end
  for name, tokens in pairs(order.tokens) do count('crabllm:tokens:' .. name, tokens) end
  for _, total in ipairs(order.totals) do
    redis.call('SADD', 'crabllm:days', total.day)
    for index, sum in ipairs(total.sums) do
      if sum ~= 0 then
        redis.call('HINCRBY', 'crabllm:totals:' .. total.day, index .. total.group, whole(sum))
      end
    end
  end
  for _, entry in ipairs(order.entries) do redis.call('ZADD', CALLS, entry[1], entry[2]) end
  if #order.entries > 0 then operations.prune() end
  if #order.cached > 0 then cache() end
end

function operations.swap()
  if (redis.call('HGET', 'crabllm:documents', order.name) or '') ~= ARGV[2] then return 0 end
  if ARGV[3] == '' then
    redis.call('HDEL', 'crabllm:documents', order.name)
  else
    redis.call('HSET', 'crabllm:documents', order.name, ARGV[3])
  end
  redis.call('SET', 'crabllm:revision', order.revision)
  return 1
end

return operations[order.operation]()
