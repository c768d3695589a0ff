"""What a command builds once for its process, and the tests would build again for every command."""

from functools import cache

import botocore.client
import botocore.endpoint_provider
import botocore.hooks
import botocore.session

from shiftbook import cli

_rule_sets, _RuleSet = {}, botocore.endpoint_provider.RuleSet
_methods, _create_methods = {}, botocore.client.ClientCreator._create_methods
_models, _load_model = {}, botocore.client.ClientCreator._load_service_model


def _rule_set(**fields):
    if (key := id(fields["rules"])) not in _rule_sets:  # the loader keeps them, and so their ids
        _rule_sets[key] = _RuleSet(**fields)
    return _rule_sets[key]


def _methods_of(creator, service):
    if service.service_name not in _methods:
        _methods[service.service_name] = _create_methods(creator, service)
    return dict(_methods[service.service_name])


def _model_of(creator, service, version=None):
    if (service, version) not in _models:
        _models[service, version] = _load_model(creator, service, version)
    return _models[service, version]


def install():
    botocore.client.ClientCreator._load_service_model = _model_of
    botocore.client.ClientCreator._create_methods = _methods_of
    botocore.session.create_loader = cache(botocore.session.create_loader)
    botocore.endpoint_provider.RuleSet = _rule_set
    alias = cache(botocore.hooks.EventAliaser(None)._alias_event_name)
    botocore.hooks.EventAliaser._alias_event_name = staticmethod(alias)
    botocore.hooks.BaseEventHooks._verify_accept_kwargs = lambda *_: None  # such a handler still fails when called
    cli.build_app = cache(cli.build_app)
