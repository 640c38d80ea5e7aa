# Generated from config/argocd/lua by make manifests. Do not edit.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.flagger.app_Canary: |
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
  resource.customizations.health.serin.dev_Rollout: |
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
  resource.customizations.health.apps_Deployment: |
    -- The health of a Deployment. Argo CD uses this for every one, so all but the first rule keep its usual answers.
    local spec, status = obj.spec, obj.status or {}

    -- Its Canary's status does not yet account for the last edit, or its pods are on trial, when serin may pause it.
    local annotations = obj.metadata.annotations or {}
    local is_observed = tonumber(annotations["serin.dev/observed-generation"] or "") == obj.metadata.generation
    local canary = annotations["serin.dev/paused-by"] or (not is_observed and annotations["serin.dev/held-by"])
    if canary then
      return { status = "Progressing", message = "Waiting for Canary " .. canary .. "." }
    end

    if spec.paused then
      return { status = "Suspended", message = "It is paused." }
    end
    if (status.observedGeneration or 0) < (obj.metadata.generation or 0) then
      return { status = "Progressing", message = "Waiting for its controller to see the latest spec." }
    end
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Progressing" and condition.reason == "ProgressDeadlineExceeded" then
        return { status = "Degraded", message = "It has exceeded its progress deadline." }
      end
    end

    local wanted, running = spec.replicas or 0, status.replicas or 0
    local updated, available = status.updatedReplicas or 0, status.availableReplicas or 0
    if updated < wanted or updated < running or available < updated then
      local counts = wanted .. " wanted, " .. running .. " running, " .. updated .. " updated, " .. available .. " available."
      return { status = "Progressing", message = "Waiting for its pods: " .. counts }
    end
    return { status = "Healthy" }
  resource.customizations.health.apps_DaemonSet: |
    -- The health of a DaemonSet. Argo CD uses this for every one, so all but the first rule keep its usual answers.
    local status = obj.status or {}

    -- Its Canary's status does not yet account for the last edit.
    local annotations = obj.metadata.annotations or {}
    local canary = annotations["serin.dev/held-by"]
    if canary and tonumber(annotations["serin.dev/observed-generation"] or "") ~= obj.metadata.generation then
      return { status = "Progressing", message = "Waiting for Canary " .. canary .. "." }
    end

    if (status.observedGeneration or 0) < (obj.metadata.generation or 0) then
      return { status = "Progressing", message = "Waiting for its controller to see the latest spec." }
    end
    local wanted = status.desiredNumberScheduled or 0
    local updated, available = status.updatedNumberScheduled or 0, status.numberAvailable or 0
    local is_rolled = (obj.spec.updateStrategy or {}).type ~= "OnDelete"
    if is_rolled and (updated < wanted or available < wanted) then
      local counts = wanted .. " wanted, " .. updated .. " updated, " .. available .. " available."
      return { status = "Progressing", message = "Waiting for its pods: " .. counts }
    end
    return { status = "Healthy" }
  resource.customizations.health.apps_StatefulSet: |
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
  resource.customizations.health.serving.knative.dev_Service: |
    -- The health of a Knative Service. Argo CD uses this for every one, so only the rule about a Canary changes its usual answers.
    local status, annotations = obj.status or {}, obj.metadata.annotations or {}

    local ready = {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.status == "False" then
        return { status = "Degraded", message = condition.message or condition.type .. " is False." }
      end
      if condition.type == "Ready" then
        ready = condition
      end
    end

    -- Its latest revision has no name yet, or is not the promoted one.
    local canary = annotations["serin.dev/held-by"]
    local is_promoted = status.latestCreatedRevisionName == annotations["flagger.app/primary-revision"]
    if canary and (status.observedGeneration ~= obj.metadata.generation or not is_promoted) then
      return { status = "Progressing", message = "Waiting for Canary " .. canary .. "." }
    end

    if ready.status ~= "True" then
      return { status = "Progressing", message = ready.message or "Waiting for Knative." }
    end
    return { status = "Healthy" }
  resource.customizations.health.keda.sh_ScaledObject: |
    -- The health of a ScaledObject. Argo CD uses this for every one, so only serin's own pause gets another answer than usual.
    local annotations = obj.metadata.annotations or {}
    local conditions = { Ready = {}, Fallback = {}, Paused = {} }
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      conditions[condition.type] = condition
    end

    if conditions.Ready.status == "False" then
      return { status = "Degraded", message = conditions.Ready.message }
    end
    if conditions.Fallback.status == "True" then
      return { status = "Degraded", message = conditions.Fallback.message }
    end

    local canary = annotations["serin.dev/paused-by"]
    local is_paused_by_user = annotations["autoscaling.keda.sh/paused"] == "true"
    if canary ~= nil and not is_paused_by_user and annotations["autoscaling.keda.sh/paused-replicas"] == "0" then
      return { status = "Healthy", message = "Paused by Canary " .. canary .. " until its next release." }
    end
    if conditions.Ready.status ~= "True" then
      return { status = "Progressing", message = "Waiting for KEDA." }
    end
    if conditions.Paused.status == "True" then
      return { status = "Suspended", message = conditions.Paused.message }
    end
    return { status = "Healthy", message = conditions.Ready.message }
  resource.customizations.actions.flagger.app_Canary: |
    discovery.lua: |
      -- The actions that a Canary offers in its present phase. The operator has the last word on each.
      local status = obj.status or {}
      local revision = status.lastAppliedSpec

      -- Flagger answers no request, and writes no observedGeneration.
      if revision == nil or status.observedGeneration == nil then
        return {}
      end

      local is_undecided = status.phase == "Waiting" or status.phase == "Progressing" or status.phase == "WaitingPromotion"
      local is_promoted_in_place = status.phase == "Promoting" and obj.spec.targetRef.kind == "StatefulSet"

      local function offer(title, icon, is_possible)
        return {
          displayName = title .. " " .. revision,
          iconClass = "fa fa-fw fa-" .. icon,
          disabled = not is_possible,
          params = { { name = "revision" } },
        }
      end

      return {
        abort = offer("Abort", "stop", is_undecided or is_promoted_in_place),
        approve = offer("Approve", "check", is_undecided),
        promote = offer("Promote", "forward", is_undecided),
        retry = offer("Retry", "redo", status.phase == "Failed"),
      }
    definitions:
    - name: abort
      action.lua: |
        local action = "abort"
        -- Asks for `action`, as `kubectl serin` does. The operator refuses a request that names any but the latest revision.
        local KEY = "serin.dev/request"
        local status, annotations = obj.status or {}, obj.metadata.annotations or {}
        local revision = status.lastAppliedSpec
        if revision == nil then
          error("This Canary has had no release.", 0)
        end

        -- Argo CD reads the Canary again for this script, so only the parameter can say which revision a person meant.
        local meant = (actionParams or {}).revision
        if meant ~= nil and meant ~= "" and meant ~= revision then
          error("The latest revision is " .. revision .. ", and not " .. meant .. ".", 0)
        end

        -- There is no string library here. Only texts that start with "abort " sort between these two.
        local last = annotations[KEY] or ""
        local is_abort = last >= "abort " and last < "abort!"
        if is_abort and action ~= "abort" and last ~= (status.request or {}).text then
          error("An earlier abort has yet to be answered.", 0)
        end

        -- Each text is answered once, so the resourceVersion makes it a new one.
        annotations[KEY] = action .. " " .. revision .. " argocd-" .. obj.metadata.resourceVersion
        obj.metadata.annotations = annotations
        return obj
    - name: approve
      action.lua: |
        local action = "approve"
        -- Asks for `action`, as `kubectl serin` does. The operator refuses a request that names any but the latest revision.
        local KEY = "serin.dev/request"
        local status, annotations = obj.status or {}, obj.metadata.annotations or {}
        local revision = status.lastAppliedSpec
        if revision == nil then
          error("This Canary has had no release.", 0)
        end

        -- Argo CD reads the Canary again for this script, so only the parameter can say which revision a person meant.
        local meant = (actionParams or {}).revision
        if meant ~= nil and meant ~= "" and meant ~= revision then
          error("The latest revision is " .. revision .. ", and not " .. meant .. ".", 0)
        end

        -- There is no string library here. Only texts that start with "abort " sort between these two.
        local last = annotations[KEY] or ""
        local is_abort = last >= "abort " and last < "abort!"
        if is_abort and action ~= "abort" and last ~= (status.request or {}).text then
          error("An earlier abort has yet to be answered.", 0)
        end

        -- Each text is answered once, so the resourceVersion makes it a new one.
        annotations[KEY] = action .. " " .. revision .. " argocd-" .. obj.metadata.resourceVersion
        obj.metadata.annotations = annotations
        return obj
    - name: promote
      action.lua: |
        local action = "promote"
        -- Asks for `action`, as `kubectl serin` does. The operator refuses a request that names any but the latest revision.
        local KEY = "serin.dev/request"
        local status, annotations = obj.status or {}, obj.metadata.annotations or {}
        local revision = status.lastAppliedSpec
        if revision == nil then
          error("This Canary has had no release.", 0)
        end

        -- Argo CD reads the Canary again for this script, so only the parameter can say which revision a person meant.
        local meant = (actionParams or {}).revision
        if meant ~= nil and meant ~= "" and meant ~= revision then
          error("The latest revision is " .. revision .. ", and not " .. meant .. ".", 0)
        end

        -- There is no string library here. Only texts that start with "abort " sort between these two.
        local last = annotations[KEY] or ""
        local is_abort = last >= "abort " and last < "abort!"
        if is_abort and action ~= "abort" and last ~= (status.request or {}).text then
          error("An earlier abort has yet to be answered.", 0)
        end

        -- Each text is answered once, so the resourceVersion makes it a new one.
        annotations[KEY] = action .. " " .. revision .. " argocd-" .. obj.metadata.resourceVersion
        obj.metadata.annotations = annotations
        return obj
    - name: retry
      action.lua: |
        local action = "retry"
        -- Asks for `action`, as `kubectl serin` does. The operator refuses a request that names any but the latest revision.
        local KEY = "serin.dev/request"
        local status, annotations = obj.status or {}, obj.metadata.annotations or {}
        local revision = status.lastAppliedSpec
        if revision == nil then
          error("This Canary has had no release.", 0)
        end

        -- Argo CD reads the Canary again for this script, so only the parameter can say which revision a person meant.
        local meant = (actionParams or {}).revision
        if meant ~= nil and meant ~= "" and meant ~= revision then
          error("The latest revision is " .. revision .. ", and not " .. meant .. ".", 0)
        end

        -- There is no string library here. Only texts that start with "abort " sort between these two.
        local last = annotations[KEY] or ""
        local is_abort = last >= "abort " and last < "abort!"
        if is_abort and action ~= "abort" and last ~= (status.request or {}).text then
          error("An earlier abort has yet to be answered.", 0)
        end

        -- Each text is answered once, so the resourceVersion makes it a new one.
        annotations[KEY] = action .. " " .. revision .. " argocd-" .. obj.metadata.resourceVersion
        obj.metadata.annotations = annotations
        return obj
