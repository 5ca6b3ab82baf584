"""The machine behind `Ledger.once`. It is declared in the engine, which needs it."""

from stateledger.engine.system.effect import MACHINE as MACHINE
