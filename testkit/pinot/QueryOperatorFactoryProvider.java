package org.apache.pinot.query.runtime.operator.factory;

/** Stands in for the one type of the multi-stage engine that a broker names as it starts. */
public interface QueryOperatorFactoryProvider {}
