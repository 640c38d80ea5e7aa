-- The health of a Rollout. It is Healthy only while no member has anything left to release.
local status = obj.status or {}
local message = status.message or ""

if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for serin to see the latest spec." }
end
for _, condition in ipairs(status.conditions or {}) do
  if condition.type == "Blocked" and condition.status == "True" then
    return { status = "Degraded", message = message }
  end
end
if status.phase == "Failed" then
  return { status = "Degraded", message = message }
end
if status.phase ~= "Initialized" and status.phase ~= "Succeeded" then
  return { status = "Progressing", message = message }
end

local health = { status = "Healthy", message = message }
for _, member in ipairs(status.members or {}) do
  if member.state == "Failed" then
    return { status = "Degraded", message = "Canary " .. member.name .. " has failed." }
  end
  if member.state ~= "Current" then
    health = { status = "Progressing", message = "Canary " .. member.name .. " is " .. member.state .. "." }
  end
end
return health
