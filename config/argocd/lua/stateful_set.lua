-- The health of a StatefulSet. Argo CD uses this for every one, so only the rule about a Canary changes its usual answers.
local status, strategy = obj.status or {}, obj.spec.updateStrategy or {}

if (status.observedGeneration or 0) < (obj.metadata.generation or 1) then
  return { status = "Progressing", message = "Waiting for its controller to see the latest spec." }
end

-- serin's partition keeps a revision from the pods until it is promoted, which would pass for a finished update.
local has_update = status.updateRevision ~= status.currentRevision
local canary = (obj.metadata.annotations or {})["serin.dev/paused-by"]
if canary and has_update then
  return { status = "Progressing", message = "Waiting for Canary " .. canary .. "." }
end

local wanted, ready, updated = obj.spec.replicas or 0, status.readyReplicas or 0, status.updatedReplicas or 0
local is_updating = has_update and strategy.type ~= "OnDelete"
if strategy.rollingUpdate ~= nil then
  is_updating = updated < wanted - (strategy.rollingUpdate.partition or wanted)
end
if ready < wanted or is_updating then
  local counts = wanted .. " wanted, " .. updated .. " updated, " .. ready .. " ready."
  return { status = "Progressing", message = "Waiting for its pods: " .. counts }
end
return { status = "Healthy" }
