-- The health of a Canary. Only a verdict on its present spec makes it Healthy.
local status = obj.status or {}

local function health(code, message)
  local request = status.request
  if code ~= "Healthy" and request ~= nil and not request.accepted then
    message = message .. " The last request was refused: " .. request.message
  end
  return { status = code, message = message }
end

local function is_suspended()
  -- While a Canary is being taken over, spec.suspend is meant for Flagger.
  local takeover = (obj.metadata.labels or {})["serin.dev/takeover"]
  if takeover == "true" or takeover == "suspended" then
    return takeover == "suspended"
  end
  return (obj.spec or {}).suspend == true
end

-- Flagger writes no observedGeneration, so its Canaries go by their phase alone.
if status.observedGeneration ~= nil and status.observedGeneration ~= obj.metadata.generation then
  return health("Progressing", "Waiting for serin to see the latest spec.")
end
for _, condition in ipairs(status.conditions or {}) do
  if condition.type == "Blocked" and condition.status == "True" then
    return health("Degraded", status.message or condition.reason)
  end
end
if status.phase == nil or status.phase == "" then
  return health("Progressing", "Waiting for serin to take this Canary up.")
end

local message = status.phase
if status.lastAppliedSpec ~= nil then
  message = message .. " " .. status.lastAppliedSpec
end
if (status.canaryWeight or 0) > 0 then
  message = message .. " at " .. status.canaryWeight .. "%"
end
if status.message ~= nil then
  message = message .. ": " .. status.message
end

if status.phase == "Failed" then
  return health("Degraded", message)
end
-- A suspended Canary takes up no revision, so its phase may be about an earlier one.
if is_suspended() then
  return health("Suspended", message)
end
if status.phase == "Initialized" or status.phase == "Succeeded" then
  return health("Healthy", message)
end
return health("Progressing", message)
